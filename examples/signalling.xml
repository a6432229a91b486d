<?xml version="1.0" encoding="UTF-8"?>
<!-- A ligand binds receptors, which activate a kinase, until it is washed out. -->
<sbml xmlns="http://www.sbml.org/sbml/level3/version2/core" level="3" version="2">
<model id="signalling">
<listOfCompartments>
  <compartment id="cell" size="1" constant="true"/>
</listOfCompartments>
<listOfSpecies>
  <species id="L" compartment="cell" initialConcentration="1" hasOnlySubstanceUnits="false" boundaryCondition="true" constant="false"/>
  <species id="R" compartment="cell" initialConcentration="0" hasOnlySubstanceUnits="false" boundaryCondition="false" constant="false"/>
  <species id="LR" compartment="cell" initialConcentration="0" hasOnlySubstanceUnits="false" boundaryCondition="false" constant="false"/>
  <species id="K" compartment="cell" initialConcentration="200" hasOnlySubstanceUnits="false" boundaryCondition="false" constant="false"/>
  <species id="Kp" compartment="cell" initialConcentration="0" hasOnlySubstanceUnits="false" boundaryCondition="false" constant="false"/>
</listOfSpecies>
<listOfParameters>
  <parameter id="receptors" value="50" constant="true"/>
  <parameter id="kon" value="0.1" constant="true"/>
  <parameter id="koff" value="0.2" constant="true"/>
  <parameter id="kcat" value="0.01" constant="true"/>
  <parameter id="washout" value="30" constant="true"/>
</listOfParameters>
<listOfInitialAssignments>
  <initialAssignment symbol="R"><math xmlns="http://www.w3.org/1998/Math/MathML"><ci>receptors</ci></math></initialAssignment>
</listOfInitialAssignments>
<listOfReactions>
  <reaction id="binding" reversible="false">
    <listOfReactants><speciesReference species="L" constant="true" stoichiometry="1"/><speciesReference species="R" constant="true" stoichiometry="1"/></listOfReactants>
    <listOfProducts><speciesReference species="LR" constant="true" stoichiometry="1"/></listOfProducts>
    <kineticLaw><math xmlns="http://www.w3.org/1998/Math/MathML"><apply><times/><ci>cell</ci><ci>kon</ci><ci>L</ci><ci>R</ci></apply></math></kineticLaw></reaction>
  <reaction id="release" reversible="false">
    <listOfReactants><speciesReference species="LR" constant="true" stoichiometry="1"/></listOfReactants>
    <listOfProducts><speciesReference species="R" constant="true" stoichiometry="1"/></listOfProducts>
    <kineticLaw><math xmlns="http://www.w3.org/1998/Math/MathML"><apply><times/><ci>cell</ci><ci>koff</ci><ci>LR</ci></apply></math></kineticLaw></reaction>
  <reaction id="activation" reversible="false">
    <listOfReactants><speciesReference species="K" constant="true" stoichiometry="1"/><speciesReference species="LR" constant="true" stoichiometry="1"/></listOfReactants>
    <listOfProducts><speciesReference species="Kp" constant="true" stoichiometry="1"/><speciesReference species="LR" constant="true" stoichiometry="1"/></listOfProducts>
    <kineticLaw><math xmlns="http://www.w3.org/1998/Math/MathML"><apply><times/><ci>cell</ci><ci>kcat</ci><ci>LR</ci><ci>K</ci></apply></math></kineticLaw></reaction>
  <reaction id="decay" reversible="false">
    <listOfReactants><speciesReference species="Kp" constant="true" stoichiometry="1"/></listOfReactants>
    <listOfProducts><speciesReference species="K" constant="true" stoichiometry="1"/></listOfProducts>
    <kineticLaw><math xmlns="http://www.w3.org/1998/Math/MathML"><apply><times/><ci>cell</ci><ci>k</ci><ci>Kp</ci></apply></math>
    <listOfLocalParameters><localParameter id="k" value="0.3"/></listOfLocalParameters></kineticLaw></reaction>
</listOfReactions>
<listOfEvents>
  <event id="wash" useValuesFromTriggerTime="true">
    <trigger initialValue="true" persistent="true"><math xmlns="http://www.w3.org/1998/Math/MathML"><apply><geq/><csymbol encoding="text" definitionURL="http://www.sbml.org/sbml/symbols/time">time</csymbol><ci>washout</ci></apply></math></trigger>
    <listOfEventAssignments><eventAssignment variable="L"><math xmlns="http://www.w3.org/1998/Math/MathML"><cn type="integer">0</cn></math></eventAssignment></listOfEventAssignments></event>
</listOfEvents>
</model>
</sbml>
